"""Tests in other processes: launching them, their messages, and their turns in pairs."""
