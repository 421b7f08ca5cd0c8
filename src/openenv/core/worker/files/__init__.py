"""The files that belong to a session: its workspace and its temporary folder.

``folders`` says where they are and when they go, and ``tree`` copies and removes what is in them.
"""
