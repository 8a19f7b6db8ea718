-- What format 3 adds to format 2.

-- A digest of the result and all that it was derived from. While it matches, a resume need not derive it again.
ALTER TABLE rows ADD COLUMN basis TEXT;
