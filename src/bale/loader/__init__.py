"""The Loader: shuffled, resumable batches for training.

An epoch's order is a pure function of the seed, the epoch and a position (`ordering.py`), and a `BatchPlan` says which
positions a rank gets in each step. So a checkpoint is little more than the number of records consumed. `BatchMaker`
hands the steps to the engine, and runs the user's functions on what it reads.

With a `Budget`, an epoch is a numbered list of batches instead (`budget_order.py`), which a `BudgetPlan` deals out.
"""
