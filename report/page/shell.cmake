# Makes the C++ source OUTPUT from the page's markup, style and scripts. The scripts become one module, so their imports of
# each other go.
file(READ ${CMAKE_CURRENT_LIST_DIR}/page.html markup)
file(READ ${CMAKE_CURRENT_LIST_DIR}/page.css style)
file(READ ${CMAKE_CURRENT_LIST_DIR}/steps.css steps_style)
foreach(name elements position pictures panels main)
  file(READ ${CMAKE_CURRENT_LIST_DIR}/${name}.js part)
  string(REGEX REPLACE "\nimport [^;]*;" "" part "${part}")
  string(APPEND script "${part}")
endforeach()
string(REPLACE "<!-- style -->" "<style>\n${style}${steps_style}</style>" markup "${markup}")
string(REPLACE "<!-- script -->" "<script type=\"module\">\n${script}</script>" markup "${markup}")
string(REPLACE "<!-- data -->" ")page\";\nextern const char kTail[] = R\"page(" markup "${markup}")
file(WRITE ${OUTPUT} "namespace cudarr::page {\nextern const char kHead[] = R\"page(${markup})page\";\n}\n")
