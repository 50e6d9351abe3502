void test_every_path();
void test_image_paths();
void test_strtod_parses_as_from_chars_does();
void test_vector_gives_back_all_that_it_took();

int main() {
  test_every_path();
  test_image_paths();
  test_strtod_parses_as_from_chars_does();
  test_vector_gives_back_all_that_it_took();
}
