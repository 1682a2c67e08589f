"""The ClassAd language, in which jobs are written: values, syntax, operators, functions and an evaluator."""
