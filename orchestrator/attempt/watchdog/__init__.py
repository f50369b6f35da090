"""A process that ends a rental without a time limit, if the controller does not."""
