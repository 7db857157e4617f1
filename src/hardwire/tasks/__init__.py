"""Tables interpreted as logs or as labeled cases."""
