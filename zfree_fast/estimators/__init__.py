"""The scikit-learn layer. Import the classes from `zfree_fast`; these modules are private."""
