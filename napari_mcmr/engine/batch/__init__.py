"""A whole study: which scans are due, their run on a cluster, and the page that ranks them."""
