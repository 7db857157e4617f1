"""The parser of Cassandra's `.pomdp` format."""
