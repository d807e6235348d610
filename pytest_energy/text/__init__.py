"""Figures as text: units, tables, and what a console can print."""
