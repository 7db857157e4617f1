"""Text, diagram and HTML rendering."""
