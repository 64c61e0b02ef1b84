"""Looking past a call that waits for approval, so that one pause can list those to come."""
