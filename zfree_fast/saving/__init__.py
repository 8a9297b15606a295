"""The format of a saved model, which docs/saving.md specifies. It knows no estimator class."""
