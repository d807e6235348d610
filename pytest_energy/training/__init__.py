"""Measuring a model: its training in one process or many, its layers, and the text it generates."""
