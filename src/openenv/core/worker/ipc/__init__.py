"""What the front, the template and the workers share: channels and a status table."""
