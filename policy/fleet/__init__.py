"""This layer decides many saved machines at once, to show what runs where and what an edit would move."""
