"""What route files and properties files say, before any of it is compiled."""
