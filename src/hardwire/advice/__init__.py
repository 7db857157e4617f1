"""Advice rules: soft rules that initialize a policy, and hard rules that become guards."""
