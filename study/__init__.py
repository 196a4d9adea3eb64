"""The measured study: its runs, and the tables and figures that answer its questions."""
