"""Learning a panel from labelled votes. Only this package needs the `calibrate` extra."""
