"""Everything about receive coils: noise, compression, sensitivity maps and the SENSE operator."""
