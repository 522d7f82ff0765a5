"""CNTK's operations, a module for each family: the shape rule and the formula of each."""
