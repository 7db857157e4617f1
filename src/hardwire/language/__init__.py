"""The expression language of advice rules, safety properties and cost functions."""
