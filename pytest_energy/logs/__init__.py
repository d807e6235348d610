"""Power logs, as meters and monitoring tools write them."""
