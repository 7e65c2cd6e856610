from drupe.io.csv_writer import encode_csv


def test_encode_csv_writes_byte_order_mark_and_escapes_formulas():
    assert encode_csv([["荔枝", "=1+1", "-a", -3], ["@b"]]).decode() == "\ufeff荔枝,'=1+1,'-a,-3\r\n'@b\r\n"
