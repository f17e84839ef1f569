"""From addresses to names."""
