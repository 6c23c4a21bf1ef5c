"""Should the plan change? The safest first stage, and the regret of a plan."""
