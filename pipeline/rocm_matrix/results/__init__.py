"""The only reader of stored results, and every judgement that is drawn from them. `report/` puts those into words."""
