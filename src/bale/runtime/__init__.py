"""Process-level services that every other layer uses.

`executor` runs all background work on one thread pool, which `cores` helps to size. `locks` and `fork` keep a forked
child from inheriting a held lock or a half-imported module. `interrupts` defers Ctrl-C during steps that must finish,
`progress` draws progress bars, and `extras` imports optional libraries.
"""
