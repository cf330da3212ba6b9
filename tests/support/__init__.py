"""What the end-to-end tests share. It uses none of the broker's code, so it cannot share a bug."""
