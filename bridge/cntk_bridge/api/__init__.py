"""The public handles on the graph: Variable, Parameter, Constant and Function."""
