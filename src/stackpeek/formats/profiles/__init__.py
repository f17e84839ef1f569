"""Finished profiles as files, pages and tables, and saved ones read again."""
