"""Finds the steps of a DAG by running its body on placeholders."""
