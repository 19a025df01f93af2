"""What each key may use and has used: budgets, rates and usage. No store write is on a call's usual path."""
