"""The HTML report, and the figure style, tables and charts that experiments share."""
