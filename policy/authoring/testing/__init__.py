"""`ortpolicy test` holds a policy's decisions against what its authors expect."""
