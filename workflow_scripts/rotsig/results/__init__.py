"""Tables, figures, reports and comparisons of stored studies. Imports no torch."""
