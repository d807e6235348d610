"""The two versions of a project: a git ref's files, built and installed, beside today's."""
