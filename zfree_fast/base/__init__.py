"""What the estimators share: their arguments, their fitted state and their public calls."""
