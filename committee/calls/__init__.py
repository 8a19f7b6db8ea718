"""The types that protocols, the scheduler, the journal and providers share."""
