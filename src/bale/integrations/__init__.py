"""Connects bale to other frameworks.

Each module needs its framework, and `import bale` loads none of them. `ray` reads and writes Ray Datasets, and carries
values between Ray Serve deployments. `huggingface` hands packed batches to transformers, and views to datasets and TRL.
"""
