"""The structures recipe's model half."""
