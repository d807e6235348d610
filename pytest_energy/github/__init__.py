"""The GitHub Action: everything that ``action.yml`` does."""
