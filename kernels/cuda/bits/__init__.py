"""What every model of bits shares."""
