"""The label join: its rules, the window that it keeps, and the ledger of what went where."""
