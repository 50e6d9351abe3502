"""Connects bale to other frameworks.

Each module needs its framework, which an extra installs, and `import bale` loads none of them. `ray` reads and writes
Ray Datasets, and carries values between Ray Serve deployments.
"""
