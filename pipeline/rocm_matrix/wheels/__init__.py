"""Index listings, wheel sets, locks, static audits and packing."""
