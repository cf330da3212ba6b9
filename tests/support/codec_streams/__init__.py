"""
Compressed streams and records that are sound, faulty or damaged at random.

Each module has `generate(random)`, which makes one Case, and FAULTS, which holds one Case of each
kind that breaks its format or that a consumer cannot read, with words that the broker's refusal
must contain.
"""
