"""What a format implements, and what formats share."""
