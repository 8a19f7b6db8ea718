"""Review by committee: personas, profiles, reports and the protocol."""
