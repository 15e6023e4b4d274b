"""`mirror`: a stack that makes the clean env behave as production logs show."""
