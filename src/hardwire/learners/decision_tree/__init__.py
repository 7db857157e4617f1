"""Cost-sensitive decision graph induction from labelled cases. See docs/cases.md for the method.

A test is a feature that has an acquisition cost. An answer is a class or a referral.
"""
