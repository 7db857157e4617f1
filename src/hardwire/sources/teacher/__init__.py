"""External policies: functions, tables and trained models."""
