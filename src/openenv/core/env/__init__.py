"""What an author writes against: the environment, its models, spaces and description."""
